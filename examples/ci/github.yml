# Save as .github/workflows/opvet.yml. Set the repository variable OPVET_SOURCE to what pip
# should install opvet from: a git+https address or a wheel.
name: opvet

on:
  pull_request:
  merge_group:
  schedule:
    - cron: "17 2 * * *"

permissions:
  contents: read
  pull-requests: read

jobs:
  gate:
    runs-on: ubuntu-24.04 # or a self-hosted runner with cards
    timeout-minutes: 60
    env:
      PROFILE: ${{ github.event_name == 'schedule' && 'nightly' || 'pr' }}
      OPVET_SOURCE: ${{ vars.OPVET_SOURCE }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the gate needs the merge base
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: |
          sudo apt-get update
          sudo apt-get install -y cmake libgtest-dev
          pip install "$OPVET_SOURCE" pytest
      # Only the nightly run saves a map, and a pull request's caches never reach another branch.
      - name: Fetch the map of tests
        if: github.event_name != 'schedule'
        uses: actions/cache/restore@v4
        with:
          path: .opvet/tests.map
          key: opvet-map-${{ github.run_id }}
          restore-keys: opvet-map-
      # After an owner approves, run the job again.
      - name: Fetch the reviews
        if: github.event.pull_request
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh api --paginate "repos/$GITHUB_REPOSITORY/pulls/$NUMBER/reviews" > "$RUNNER_TEMP/reviews.json"
      - name: Gate
        env:
          HEAD_SHA: ${{ github.event.pull_request.head.sha }}
        run: |
          approval=()
          if [ -n "$HEAD_SHA" ]; then
            approval=(--reviews "$RUNNER_TEMP/reviews.json" --commit "$HEAD_SHA")
          fi
          opvet gate --profile "$PROFILE" "${approval[@]}" \
            --json reports/opvet.json --junit reports/opvet.xml --html reports/opvet.html
      - name: Keep the map of tests
        if: ${{ !cancelled() && github.event_name == 'schedule' }}
        uses: actions/cache/save@v4
        with:
          path: .opvet/tests.map
          key: opvet-map-${{ github.run_id }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: opvet
          path: reports/
