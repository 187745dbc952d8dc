# A Ray cluster on AWS. From this folder:
#   ray up cluster.yaml
#   ray dashboard cluster.yaml        (the only way to the dashboard and the job server)
#   ray job submit jobs/extract_meld.py
# This file passes Ray's validation, and has not been run on AWS. See docs/cluster.md.
cluster_name: erc-platform
auth_mode: token
max_workers: 8
upscaling_speed: 1.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b
  cache_stopped_nodes: true

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cu130
  container_name: ray
  pull_before_run: true
  run_options:
    - --ulimit nofile=65536:65536
    - --volume /data:/data
    - --env ERC_DATA=/data/MELD.Raw
    - --env ERC_STORE=/data/store
    - --env HF_HOME=/data/huggingface

head_node_type: gpu_head
available_node_types:
  # Four GPUs and 48 CPUs, so that one machine does everything with no shared storage.
  gpu_head:
    resources: {}
    node_config:
      InstanceType: g5.12xlarge
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true}
  # Jobs use the nodes that are up. Before raising min_workers, mount one shared file system at /data on every node.
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g5.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}

file_mounts:
  /home/ray/erc-platform: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

initialization_commands:
  - sudo mkdir -p /data && sudo chown 1000 /data
setup_commands:
  - pip install --constraint ~/erc-platform/constraints.txt ~/erc-platform'[dlib]'
  - pip install --constraint ~/erc-platform/constraints.txt --no-deps retinaface-pytorch
head_setup_commands:
  - pip install boto3
worker_setup_commands: []

# A job without --working-dir runs in the folder where Ray started.
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/erc-platform && ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - cd ~/erc-platform && ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
