name: weekly

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  latest:
    uses: ./.github/workflows/test.yml
    with:
      latest: true
