# The image for deploy/rayjob.yaml. From the checkout's root: docker build --file deploy/Dockerfile --tag YOUR-IMAGE .
FROM rayproject/ray:2.61.0-py311-cu130
WORKDIR /home/ray/erc-platform
COPY --chown=1000:100 pyproject.toml constraints.txt README.md ./
COPY --chown=1000:100 erc_models erc_models
COPY --chown=1000:100 platform platform
COPY --chown=1000:100 jobs jobs
RUN pip install --no-cache-dir --constraint constraints.txt '.[dlib,llm,serve,transcribe]' \
    && pip install --no-cache-dir --constraint constraints.txt --no-deps resemblyzer retinaface-pytorch
