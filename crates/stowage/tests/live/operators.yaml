# The labels, annotations and owners that real controllers gave a job with two workers of two cards each,
# cut down to those that bear on scheduling. In a worker, INDEX stands for 0 and 1.
- controller: Volcano 1.15, for a Volcano Job
  objects:
    - apiVersion: scheduling.volcano.sh/v1beta1
      kind: PodGroup
      metadata: {name: train-135c87fd}
      spec:
        minMember: 3
        minResources: {count/pods: "3", cpu: 100m, pods: "3", requests.cpu: 100m}
        minTaskMember: {ps: 1, worker: 2}
        queue: default
  schedulerName: volcano
  head:
    labels: {volcano.sh/job-name: train, volcano.sh/queue-name: default, volcano.sh/task-index: "0", volcano.sh/task-spec: ps}
    annotations: {scheduling.k8s.io/group-name: train-135c87fd, volcano.sh/task-index: "0", volcano.sh/task-spec: ps}
  worker:
    labels: {volcano.sh/job-name: train, volcano.sh/queue-name: default, volcano.sh/task-index: INDEX, volcano.sh/task-spec: worker}
    annotations: {scheduling.k8s.io/group-name: train-135c87fd, volcano.sh/task-index: INDEX, volcano.sh/task-spec: worker}

- controller: Kubeflow's MPI operator with -gang-scheduling volcano, for an MPIJob
  objects:
    - apiVersion: scheduling.volcano.sh/v1beta1
      kind: PodGroup
      metadata: {name: train}
      spec: {minMember: 3, minResources: {cpu: 100m, nvidia.com/gpu: "4"}, queue: default}
  schedulerName: volcano
  head:
    labels:
      batch.kubernetes.io/job-name: train-launcher
      training.kubeflow.org/job-name: train
      training.kubeflow.org/job-role: launcher
      training.kubeflow.org/operator-name: mpi-operator
    annotations: {scheduling.k8s.io/group-name: train}
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train-launcher, uid: launcher, controller: true}]
  worker:
    labels:
      training.kubeflow.org/job-name: train
      training.kubeflow.org/job-role: worker
      training.kubeflow.org/operator-name: mpi-operator
      training.kubeflow.org/replica-index: INDEX
    annotations: {scheduling.k8s.io/group-name: train}
    ownerReferences: [{apiVersion: kubeflow.org/v2beta1, kind: MPIJob, name: train, uid: job, controller: true}]

- controller: KubeRay with -batch-scheduler volcano, for a RayCluster
  objects:
    - apiVersion: scheduling.volcano.sh/v1beta1
      kind: PodGroup
      metadata: {name: ray-train-pg}
      spec: {minMember: 3, minResources: {cpu: 100m, nvidia.com/gpu: "4"}, queue: default}
  schedulerName: volcano
  head:
    labels: {ray.io/cluster: train, ray.io/group: headgroup, ray.io/node-type: head}
    annotations: {scheduling.k8s.io/group-name: ray-train-pg, volcano.sh/task-spec: headgroup}
  worker:
    labels: {ray.io/cluster: train, ray.io/group: gpu, ray.io/node-type: worker, ray.io/worker-group-replica-index: INDEX}
    annotations: {scheduling.k8s.io/group-name: ray-train-pg, volcano.sh/task-spec: gpu}

- controller: LeaderWorkerSet's, for one replica of size 2
  schedulerName: stowage
  worker:
    labels:
      apps.kubernetes.io/pod-index: INDEX
      leaderworkerset.sigs.k8s.io/group-index: "0"
      leaderworkerset.sigs.k8s.io/name: train
      leaderworkerset.sigs.k8s.io/worker-index: INDEX
      statefulset.kubernetes.io/pod-name: train-0-INDEX
    annotations: {leaderworkerset.sigs.k8s.io/size: "2"}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: train-INDEX, uid: set-INDEX, controller: true}]

- controller: Kueue 0.19, for an indexed Job
  objects:
    - apiVersion: kueue.x-k8s.io/v1beta2
      kind: Workload
      metadata:
        name: job-train-8b175
        ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: job, controller: true}]
      status: {admission: {clusterQueue: all, podSetAssignments: [{name: main, count: 2}]}}
  schedulerName: stowage
  worker:
    labels: {batch.kubernetes.io/job-completion-index: INDEX, kueue.x-k8s.io/local-queue-name: team, kueue.x-k8s.io/podset: main}
    annotations: {batch.kubernetes.io/job-completion-index: INDEX, kueue.x-k8s.io/workload: job-train-8b175}
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: job, controller: true}]
