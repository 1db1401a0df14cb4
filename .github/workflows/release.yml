# CONTRIBUTING.md describes this. Every address comes from the repository that runs it.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          # The wheel and the chart are the same on both, so one job hands them on.
          - {arch: amd64, runner: ubuntu-24.04, files: "dist/*"}
          - {arch: arm64, runner: ubuntu-24.04-arm, files: "dist/*-arm64.*"}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
      - uses: anchore/sbom-action/download-syft@v0
      - run: sudo tests/install-packages buildah libbpf1 python3-bpfcc python3-venv
      - run: make check
      - run: make dist IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}"
      - name: The tag is the version of the wheel and of the chart
        run: ls "dist/allocwatch-${GITHUB_REF_NAME#v}"{-py3-none-any.whl,.tgz}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: ${{ matrix.files }}
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write  # the release
      packages: write  # the image and the chart
      id-token: write  # signing with no key
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v3
      - run: sudo tests/install-packages buildah
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Log in, where buildah, helm and cosign all look
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Push and sign the image and the chart
        run: |
          repository="ghcr.io/${GITHUB_REPOSITORY,,}"
          deploy/publish dist "$repository" "$repository/charts" | tee dist/digests.txt
          xargs cosign sign --yes --recursive <dist/digests.txt
      - name: Sign the files, and make the release
        working-directory: dist
        run: |
          rm -- *.oci.tar
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *
