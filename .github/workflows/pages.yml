name: pages

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Build the book
        env:
          WITH_SOLUTIONS: ${{ vars.BOOK_WITH_SOLUTIONS }}
          PRIVATE: ${{ github.event.repository.private }}
        # A Pages site is usually public, so only the exact value "true" publishes the solutions.
        run: |
          options="--without-solutions"
          if [ "$WITH_SOLUTIONS" = true ]; then
            options=""
          fi
          if [ "$PRIVATE" = false ]; then
            options="$options --repository $GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          fi
          make book TORCH=cpu ARGS="$options"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: build/book

  publish:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
