# Tests every change, and publishes a tag. It has not run on GitHub: see docs/internals/releasing.md.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    container:
      image: python:3.11-bookworm # The tests install Debian's kernel and Chromium.
      options: --privileged --init # They make namespaces and mounts.
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  publish:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: scripts/release --tag "$GITHUB_REF_NAME"
      - name: Publish the image, the chart and the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy --all "oci-archive:dist/headroom-$version.oci.tar" "docker://$registry/headroom:$version"
          helm push "dist/headroom-$version.tgz" "oci://$registry/charts"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
