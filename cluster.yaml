# A Ray cluster on AWS: a CPU head, and spot GPU workers that scale from zero. See docs/cluster.md.
# It has been run against a mock EC2, and not on AWS. A new account must first raise its quota of GPU instances.
#
# Deploy deploy/aws.yaml, which makes the bucket, the network and the roles. Then, from this folder:
#   python deploy/configure_aws.py    (fills in the YOUR-... values below)
#   ray up cluster.yaml
#   ray dashboard cluster.yaml        (the only way to the dashboard and the job server)
#   export RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265
#   ray job submit jobs/extract_meld.py
# For a gated model, run `ray attach cluster.yaml` and then `hf auth login`. Never put a token in this file.
cluster_name: erc-platform
auth_mode: token
max_workers: 8
upscaling_speed: 8.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  head_image: rayproject/ray:2.61.0-py311-cpu
  worker_image: rayproject/ray:2.61.0-py311-cu130
  container_name: ray
  pull_before_run: true
  run_options:
    - --ulimit nofile=65536:65536
    - --volume /opt/erc-cache:/cache
    - --env HF_HOME=/cache/huggingface
    - --env AWS_REGION=us-west-2
    - --env ERC_DATA=s3://YOUR-BUCKET/MELD.Raw
    - --env ERC_STORE=s3://YOUR-BUCKET/store
    - --env ERC_OUT=s3://YOUR-BUCKET/results

head_node_type: head
available_node_types:
  head:
    # It runs the jobs' drivers, and takes no other work.
    resources: {CPU: 0}
    max_workers: 0
    node_config:
      InstanceType: m6i.2xlarge
      # Ray's default image is Ubuntu 18.04, whose driver is too old for CUDA 13.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: erc-platform-head}
      # Every node type needs the group's id. Without it Ray makes a group of its own, with SSH open to everybody.
      SecurityGroupIds: [YOUR-SECURITY-GROUP]
      SubnetIds: [YOUR-SUBNETS]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu_worker:
    resources: {CPU: 16, GPU: 1}
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g5.4xlarge
      ImageId: *image
      IamInstanceProfile: {Name: erc-platform-worker}
      SecurityGroupIds: [YOUR-SECURITY-GROUP]
      SubnetIds: [YOUR-SUBNETS]
      MetadataOptions: {HttpTokens: required}
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}

# Only the project goes to the nodes, and not whatever else lies in this folder.
file_mounts:
  ~/erc-platform/erc_models: erc_models
  ~/erc-platform/platform: platform
  ~/erc-platform/jobs: jobs
  ~/erc-platform/pyproject.toml: pyproject.toml
  ~/erc-platform/constraints.txt: constraints.txt
  ~/erc-platform/README.md: README.md
rsync_exclude: ["**/__pycache__"]

initialization_commands:
  - sudo mkdir -p /opt/erc-cache && sudo chown 1000 /opt/erc-cache
setup_commands:
  - cd ~/erc-platform && pip install --constraint constraints.txt '.[aws,dlib,llm,serve,transcribe]'
  - cd ~/erc-platform && pip install --constraint constraints.txt --no-deps resemblyzer retinaface-pytorch
head_setup_commands: []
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
