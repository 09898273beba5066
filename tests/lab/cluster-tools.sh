# shellcheck shell=bash
# Fetches the test cluster's programs into TOOLS. cluster.sh sources it.

CONDA_PACKAGES=(kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3
  kubernetes-helm=4.2.0 runc=1.4.1 cni-plugins=1.3.0 coredns=1.8.4 actionlint=1.7.12 go-nocgo=1.26.3)
HELM3=kubernetes-helm=3.19.0
# Debian 12's containerd (1.6) and etcd (3.4) are old; Debian 13's run on 12.
DEBIAN_SUITE=trixie DEBIAN_PACKAGES=(containerd etcd-server busybox-static)

# unpack_debs SUITE DEST PACKAGE...: unpack packages of another Debian suite,
# with any golang-* packages they need. The apt state is private, so the host's
# sources, package database and services stay as they are.
unpack_debs() {
  local suite=$1 dest=$2 apt=$TOOLS/apt mirror deb go_packages
  shift 2
  # shellcheck disable=SC2016  # $(REPO_URI) is apt's syntax
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ $mirror ]] || die "no Debian mirror is known to apt; run apt-get update"
  rm -rf "$apt"
  mkdir -p "$apt"/{lists/partial,cache/archives/partial} "$dest"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
    >"$apt/sources.list"
  : >"$apt/status"
  local options=(-o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$apt/lists" -o Dir::State::status="$apt/status"
    -o Dir::Cache="$apt/cache" -o APT::Sandbox::User=root)
  apt-get "${options[@]}" -qq update
  go_packages=$(apt-get "${options[@]}" --simulate --no-install-recommends install "$@" |
    awk '/^Inst golang/ {print $2}')
  # shellcheck disable=SC2086  # one word per package
  (cd "$apt" && apt-get "${options[@]}" -qq download "$@" $go_packages)
  for deb in "$apt"/*.deb; do dpkg-deb -x "$deb" "$dest"; done
  rm -rf "$apt"
}

install_cluster() {
  local want="${CONDA_PACKAGES[*]} $HELM3 $DEBIAN_SUITE ${DEBIAN_PACKAGES[*]}" fresh=yes utilities=yes
  [[ $(cat "$TOOLS/stamp" 2>/dev/null) == "$want" ]] || fresh=
  hash ip iptables openssl umoci 2>/dev/null || utilities=
  [[ $fresh && $utilities ]] && return

  # The only system-wide installs: four command-line utilities, no services.
  apt-get -qq -o DPkg::Lock::Timeout=600 update
  [[ $utilities ]] || DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
    install -y --no-install-recommends iproute2 iptables openssl umoci >/dev/null
  [[ $fresh ]] && return

  say "installing tools in $TOOLS"
  rm -rf "$TOOLS"
  mkdir -p "$TOOLS/bin"
  micromamba create -qy -p "$TOOLS/conda" --override-channels -c conda-forge "${CONDA_PACKAGES[@]}"
  micromamba create -qy -p "$TOOLS/helm3" --override-channels -c conda-forge "$HELM3"
  ln -s "$TOOLS/helm3/bin/helm" "$TOOLS/bin/helm3"
  unpack_debs "$DEBIAN_SUITE" "$TOOLS/deb" "${DEBIAN_PACKAGES[@]}"
  ln -s "$TOOLS"/conda/bin/{kube*,helm,runc,coredns,actionlint} \
    "$TOOLS"/deb/usr/bin/{containerd,containerd-shim-runc-v2,ctr,etcd} "$TOOLS/bin/"
  echo "$want" >"$TOOLS/stamp"
}

# Debian has the OpenTelemetry Collector only as Go source, and only in unstable.
# Versions there can't be pinned, so this may need upkeep.
install_telemetry() {
  [[ -x $TOOLS/bin/otelcol ]] && return
  local build=$TOOLS/build go
  say "building the OpenTelemetry Collector"
  rm -rf "$build"
  unpack_debs sid "$build" golang-go golang-opentelemetry-collector-dev
  mkdir -p "$build/usr/share/gocode/src/otelcol"
  cat >"$build/usr/share/gocode/src/otelcol/main.go" <<'END'
// An OpenTelemetry Collector with the core components, for tests.
package main

import (
	"os"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/provider/envprovider"
	"go.opentelemetry.io/collector/confmap/provider/fileprovider"
	"go.opentelemetry.io/collector/exporter/debugexporter"
	"go.opentelemetry.io/collector/exporter/otlpexporter"
	"go.opentelemetry.io/collector/exporter/otlphttpexporter"
	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/processor/batchprocessor"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/service/telemetry/otelconftelemetry"
)

func factories() (f otelcol.Factories, err error) {
	f.Telemetry = otelconftelemetry.NewFactory()
	if f.Receivers, err = otelcol.MakeFactoryMap(otlpreceiver.NewFactory()); err != nil {
		return
	}
	if f.Processors, err = otelcol.MakeFactoryMap(batchprocessor.NewFactory()); err != nil {
		return
	}
	f.Exporters, err = otelcol.MakeFactoryMap(
		debugexporter.NewFactory(), otlpexporter.NewFactory(), otlphttpexporter.NewFactory())
	return
}

func main() {
	settings := otelcol.CollectorSettings{
		BuildInfo: component.BuildInfo{Command: "otelcol", Version: "lab"},
		Factories: factories,
	}
	settings.ConfigProviderSettings.ResolverSettings.ProviderFactories = []confmap.ProviderFactory{
		fileprovider.NewFactory(), envprovider.NewFactory(),
	}
	if otelcol.NewCommand(settings).Execute() != nil {
		os.Exit(1)
	}
}
END
  go=$(realpath "$build/usr/bin/go")
  env -i HOME="$build" GOROOT="${go%/bin/go}" GOPATH="$build/usr/share/gocode" \
    GO111MODULE=off GOPROXY=off GOTOOLCHAIN=local CGO_ENABLED=0 \
    "$go" build -ldflags='-s -w' -o "$TOOLS/bin/otelcol" otelcol
  rm -rf "$build"
}

cmd_install() {
  [[ ${1:-telemetry} == telemetry ]] || die "usage: install [telemetry]"
  install_cluster
  if (($#)); then install_telemetry; fi
}
