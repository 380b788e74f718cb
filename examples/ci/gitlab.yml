# For a shell runner with a clone of pytest-gpuaccept at $GPUACCEPT.
variables:
  GPUACCEPT: /opt/pytest-gpuaccept

.gpuaccept:
  tags: [gpu]
  artifacts:
    when: always
    paths: [gpuaccept-results/]
    reports:
      junit: gpuaccept-results/*/junit.xml

# The gate is part of the job, since another job might get another runner.
test:
  extends: .gpuaccept
  rules:
    - if: $CI_PIPELINE_SOURCE != "schedule"
  before_script:
    - GPUACCEPT_EXTRAS=cu12 GPUACCEPT_VENV="$HOME/gpuaccept-gate" "$GPUACCEPT/run" pytest --gpu-tier=gate --gpu-wait=60
  script:
    - pytest --gpu-required

soak:
  extends: .gpuaccept
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  timeout: 90m
  script:
    - GPUACCEPT_VENV="$HOME/gpuaccept-soak" "$GPUACCEPT/run" pytest --gpu-minutes=60
