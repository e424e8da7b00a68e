# A RayCluster for rotbench. Not run on Kubernetes yet.
# Build an image with rotbench and ray[default] installed, and fill in IMAGE and the claim. Then:
#   kubectl create secret generic rotbench-token --from-literal=token=$(openssl rand -hex 32)
#   kubectl create secret generic rotbench-s3 --from-literal=AWS_ACCESS_KEY_ID=... \
#       --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f kuberay.yaml
#   kubectl exec -it HEAD_POD -- rotbench run paper-pointcloud data=/data/modelnet40 \
#       --address auto --out s3://BUCKET/paper
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rotbench
spec:
  rayVersion: "2.61.0"  # The image's Ray version. Without it, KubeRay's probes need wget.
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2}  # It tells rotbench which nodes it can start.
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: head
            image: IMAGE
            resources: {limits: {cpu: "2", memory: 8Gi}}
            env: &env
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: rotbench-token, key: token}}
            envFrom: &secrets
              - secretRef: {name: rotbench-s3}
            volumeMounts: &mounts
              - {name: data, mountPath: /data, readOnly: true}
        volumes: &volumes
          - name: data
            persistentVolumeClaim: {claimName: DATA_CLAIM}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: IMAGE
              resources: {limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}}
              env: *env
              envFrom: *secrets
              volumeMounts: *mounts
          volumes: *volumes
