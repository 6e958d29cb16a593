# Save as .gitlab-ci.yml. Set the CI/CD variable OPVET_SOURCE to what pip should install
# opvet from: a git+https address or a wheel.
opvet:
  image: python:3.12
  timeout: 1h
  variables:
    GIT_DEPTH: "0" # the gate needs the merge base
    PROFILE: pr
    MAP_POLICY: pull
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "schedule"
      variables:
        PROFILE: nightly
        MAP_POLICY: push
  # Only the nightly run saves the map of tests. For merge requests to get it, turn off "Use
  # separate caches for protected branches"; without it, they run every test.
  cache:
    key: opvet-map
    paths:
      - .opvet/tests.map
    policy: $MAP_POLICY
    when: always
  before_script:
    - apt-get update
    - apt-get install -y cmake libgtest-dev
    - pip install "$OPVET_SOURCE" pytest
  script:
    - >-
      opvet gate --profile "$PROFILE"
      --json reports/opvet.json --junit reports/opvet.xml --html reports/opvet.html
  artifacts:
    when: always
    paths:
      - reports/
    reports:
      junit: reports/opvet.xml
