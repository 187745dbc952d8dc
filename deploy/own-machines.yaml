# A Ray cluster on machines of your own, which you reach by SSH and which have Python 3.11 and rsync. See docs/cluster.md.
# Set the addresses, the user, the key and the three locations. Then, from the checkout's root:
#   ray up deploy/own-machines.yaml
#   ray dashboard deploy/own-machines.yaml
#   export RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265
#   ray job submit jobs/extract_meld.py
cluster_name: erc-platform
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11]

auth:
  ssh_user: ubuntu
  # Ray copies this key to the head, which starts the workers with it. Make one for the cluster alone.
  ssh_private_key: ~/.ssh/erc-platform

file_mounts:
  ~/erc-platform/erc_models: erc_models
  ~/erc-platform/platform: platform
  ~/erc-platform/jobs: jobs
  ~/erc-platform/pyproject.toml: pyproject.toml
  ~/erc-platform/constraints.txt: constraints.txt
  ~/erc-platform/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # Each location is an s3:// URI, or a folder that every machine has mounted at that path.
  - >-
    echo 'export ERC_DATA=/shared/MELD.Raw ERC_STORE=/shared/erc-store ERC_OUT=/shared/results'
    > ~/erc-platform/environment
  - cd ~/erc-platform && python3.11 -m venv .venv && .venv/bin/pip install --constraint constraints.txt '.[dlib,llm,serve,transcribe]'
  - cd ~/erc-platform && .venv/bin/pip install --constraint constraints.txt --no-deps resemblyzer retinaface-pytorch
  # `ray down` and `ray exec` look for the command on the PATH of a login shell.
  - grep -qs erc-platform ~/.bashrc || echo 'export PATH=~/erc-platform/.venv/bin:$PATH' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# Each node takes the address at which SSH reached it. The newer autoscaler never starts this provider's workers.
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/erc-platform && . ./environment && RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    cd ~/erc-platform && . ./environment && ray start --address=$RAY_HEAD_IP:6379
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --disable-usage-stats
