{{/*
What the agent sees of its node: each a volume, its mount, and the flag that names it. A file that gets replaced is
reached through its folder, since a mount of the file would keep showing the old one.
*/}}
{{- define "stowage.agent.hostMounts" -}}
{{- $paths := .Values.agent.hostPaths -}}
- name: sys
  hostPath: {path: /sys, type: Directory}
  mountPath: /host/sys
  readOnly: true
- name: cpuinfo
  hostPath: {path: /proc/cpuinfo, type: File}
  mountPath: /host/proc/cpuinfo
  readOnly: true
- name: kubelet
  hostPath: {path: {{ quote $paths.kubelet }}, type: Directory}
  mountPath: /host/kubelet
  readOnly: true
  # Otherwise we would hold on to the volumes of pods that are gone.
  mountPropagation: HostToContainer
  flag: --kubelet-dir=/host/kubelet
- name: device-plugins
  hostPath: {path: {{ quote $paths.devicePlugins }}, type: Directory}
  mountPath: /host/device-plugins
  flag: --device-plugin-dir=/host/device-plugins
# The agent hands paths in here to the kubelet, so they must be the same on both sides.
- name: state
  hostPath: {path: {{ quote $paths.state }}, type: DirectoryOrCreate}
  mountPath: {{ quote $paths.state }}
  flag: {{ print "--state-dir=" $paths.state | quote }}
# The form of NVIDIA_VISIBLE_DEVICES=all for a toolkit that does not trust that variable.
- name: all-cards
  hostPath: {path: /dev/null, type: CharDevice}
  mountPath: /var/run/nvidia-container-devices/all
  readOnly: true
# To see which device nodes there are. It cannot open them.
- name: dev
  hostPath: {path: /dev, type: Directory}
  mountPath: /host/dev
  readOnly: true
# The GPU Operator's driver, and its sign that the toolkit works.
- name: gpu-operator
  hostPath: {path: /run/nvidia, type: DirectoryOrCreate}
  mountPath: /host/run/nvidia
  readOnly: true
  mountPropagation: HostToContainer
- name: cdi
  hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
  mountPath: /host/run/cdi
{{- if .Values.agent.applyCpusets }}
- name: nri
  hostPath: {path: /var/run/nri, type: DirectoryOrCreate}
  mountPath: /host/run/nri
- name: cgroups
  hostPath: {path: {{ quote $paths.cgroups }}, type: Directory}
  mountPath: /host/cgroups
  flag: --cgroup-dir=/host/cgroups
{{- end }}
{{- with $paths.kubeletConfig }}
- name: kubelet-config
  hostPath: {path: {{ dir . | quote }}, type: Directory}
  mountPath: /host/kubelet-config
  readOnly: true
  flag: {{ print "--kubelet-config=/host/kubelet-config/" (base .) | quote }}
{{- end }}
{{- with $paths.cdiSpecs }}
- name: cdi-specs
  hostPath: {path: {{ quote . }}, type: Directory}
  mountPath: /host/etc/cdi
  readOnly: true
{{- end }}
{{- with $paths.kubeletConfigDir }}
- name: kubelet-drop-ins
  hostPath: {path: {{ quote . }}, type: Directory}
  mountPath: /host/kubelet-drop-ins
  readOnly: true
  flag: --kubelet-config-dir=/host/kubelet-drop-ins
{{- end }}
{{- with $paths.inventory }}
- name: inventory
  hostPath: {path: {{ dir . | quote }}, type: Directory}
  mountPath: /host/inventory
  readOnly: true
  flag: {{ print "--inventory=/host/inventory/" (base .) | quote }}
{{- end }}
{{- if eq .Values.agent.enforcement "hami-core" }}
- name: hami-core
  hostPath: {path: {{ dir $paths.hamiCoreLibrary | quote }}, type: Directory}
  mountPath: {{ dir $paths.hamiCoreLibrary | quote }}
  readOnly: true
  flag: {{ print "--hami-core-library=" $paths.hamiCoreLibrary | quote }}
{{- end }}
{{- end }}
