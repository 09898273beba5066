name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      version: ${{ steps.release.outputs.version }}
      registry: ${{ steps.release.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Compare the tag with the versions
        id: release
        run: |
          version=${GITHUB_REF_NAME#v}
          # expect FILE KEY FOUND
          expect() {
            [[ $3 == "$version" ]] && return
            echo "::error file=$1::$2 in $1 is '$3', but the tag is $GITHUB_REF_NAME"
            exit 1
          }
          chart=charts/podpmu/Chart.yaml
          expect $chart version "$(yq -r .version $chart)"
          expect $chart appVersion "$(yq -r .appVersion $chart)"
          expect Cargo.toml workspace.package.version \
            "$(sed -n '/^\[workspace\.package\]/,/^\[/ s/^version = "\([^"]*\)".*/\1/p' Cargo.toml)"

          echo "version=$version" >>"$GITHUB_OUTPUT"
          # An image's name must be in lower case, and an owner's need not be.
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  build:
    needs: check
    strategy:
      matrix:
        # Native runners, because compiling Rust under emulation is too slow.
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push one architecture
        env:
          ARCH: ${{ matrix.arch }}
          IMAGE: ${{ needs.check.outputs.registry }}/podpmu:${{ needs.check.outputs.version }}
        # The label links the package to this repository.
        run: |
          docker buildx build --platform "linux/$ARCH" --tag "$IMAGE-$ARCH" --push \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ needs.check.outputs.registry }}
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Package the chart
        # sed leaves every other line of values.yaml as it is, but says nothing if it matches
        # none. So the result is read back.
        run: |
          values=charts/podpmu/values.yaml
          sed -i "/^image:/,/^[a-z]/ {
            s|^  repository: .*|  repository: $REGISTRY/podpmu|
            s|^  tag: .*|  tag: \"$VERSION\"|
          }" $values
          image=$(yq -r '.image.repository + ":" + .image.tag' $values)
          if [[ $image != "$REGISTRY/podpmu:$VERSION" ]]; then
            echo "::error file=$values::could not set the image in $values: it is $image"
            exit 1
          fi
          helm package charts/podpmu
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push the manifest list, then the chart that needs it
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=$REGISTRY/podpmu:$VERSION
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push "podpmu-$VERSION.tgz" "oci://$REGISTRY/charts"
