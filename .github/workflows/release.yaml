name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v4
      - name: Name the release
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" pyproject.toml &&
            grep -qxF "version: $version" config/chart/Chart.yaml &&
            grep -qxF "appVersion: $version" config/chart/Chart.yaml ||
            { echo "::error::pyproject.toml and Chart.yaml must have the tag's version, $version"; exit 1; }
          {
            echo "VERSION=$version"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >> "$GITHUB_ENV"
      - name: Build all, before anything is published
        run: |
          make image BUILDER=docker IMAGE="$IMAGE:$VERSION"
          pip wheel --no-deps --wheel-dir dist .
          sed "s|\"muster:|\"$IMAGE:|" config/install.yaml > dist/install.yaml
          sed -i "s|^  repository: muster$|  repository: $IMAGE|" config/chart/values.yaml
          helm package config/chart --destination dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker push "$IMAGE:$VERSION"
          helm push "dist/muster-$VERSION.tgz" "$CHARTS"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag \
            --notes "[Changes and upgrade steps]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md)"
