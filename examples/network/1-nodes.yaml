# Two spines. Leaf a has three nodes, and leaves b and c have two each.
{kind: Node, metadata: {name: a-1, labels: {spine: s1, leaf: a}}, status: {allocatable: {nvidia.com/gpu: 8}}}
---
{kind: Node, metadata: {name: a-2, labels: {spine: s1, leaf: a}}, status: {allocatable: {nvidia.com/gpu: 8}}}
---
{kind: Node, metadata: {name: a-3, labels: {spine: s1, leaf: a}}, status: {allocatable: {nvidia.com/gpu: 8}}}
---
{kind: Node, metadata: {name: b-1, labels: {spine: s2, leaf: b}}, status: {allocatable: {nvidia.com/gpu: 8}}}
---
{kind: Node, metadata: {name: b-2, labels: {spine: s2, leaf: b}}, status: {allocatable: {nvidia.com/gpu: 8}}}
---
{kind: Node, metadata: {name: c-1, labels: {spine: s2, leaf: c}}, status: {allocatable: {nvidia.com/gpu: 8}}}
---
{kind: Node, metadata: {name: c-2, labels: {spine: s2, leaf: c}}, status: {allocatable: {nvidia.com/gpu: 8}}}
