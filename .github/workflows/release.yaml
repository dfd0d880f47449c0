# A tag vX.Y.Z publishes the image for amd64 and arm64, and a release with kproxyctl and the chart.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          make image IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH"
          cp target/*/release/kproxyctl "kproxyctl-linux-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: kproxyctl-${{ matrix.arch }}
          path: kproxyctl-linux-*

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          repository=ghcr.io/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          docker buildx imagetools create --tag "$repository:$version" "$repository:$version"-{amd64,arm64}
          sed -i "s|localhost/kproxy|$repository|" deploy/chart/values.yaml
          helm package deploy/chart --version "$version" --app-version "$version" --destination dist
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
