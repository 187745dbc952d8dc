# MELD's extraction on Kubernetes, with KubeRay 1.6 or later. See docs/cluster.md.
# It has been validated, and has not been run. Build deploy/Dockerfile, replace YOUR-IMAGE and YOUR-BUCKET, put
# AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in a Secret named erc-platform-s3, and: kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: erc-extract-meld
spec:
  entrypoint: python /home/ray/erc-platform/jobs/extract_meld.py
  # Each retry has a new cluster, and resumes from the store.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: YOUR-IMAGE
              envFrom: &credentials
                - secretRef: {name: erc-platform-s3}
                # HF_TOKEN, for gated or private models.
                - secretRef: {name: erc-platform-hub, optional: true}
              env: &environment
                - {name: ERC_DATA, value: "s3://YOUR-BUCKET/MELD.Raw"}
                - {name: ERC_STORE, value: "s3://YOUR-BUCKET/store"}
                - {name: ERC_OUT, value: "s3://YOUR-BUCKET/results"}
                # The worker group below, which Ray does not describe to a job.
                - name: ERC_NODE_TYPES
                  value: '{"gpu": {"resources": {"CPU": 14, "GPU": 1, "memory": 48e9}, "max_workers": 8}}'
                - {name: AWS_REGION, value: us-west-2}
                - {name: HF_HOME, value: /cache/huggingface}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                requests: &head {cpu: "4", memory: 24G}
                limits: *head
              volumeMounts: &mounts
                - {name: cache, mountPath: /cache}
          volumes: &volumes
            - {name: cache, emptyDir: {}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: YOUR-IMAGE
                envFrom: *credentials
                env: *environment
                resources:
                  requests: &worker {cpu: "14", memory: 48G, nvidia.com/gpu: "1"}
                  limits: *worker
                volumeMounts: *mounts
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            volumes: *volumes
