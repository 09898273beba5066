#!/usr/bin/env bash
# build.sh [wide]: builds the programs that the tests profile, or the benchmark's, in target/programs.
# GO names another Go than the one on the PATH.
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"
out=$TARGET/programs
mkdir -p "$out"
cd tests/programs

flags=(-O1 -Wall -Wextra -Werror -fno-omit-frame-pointer)
if [[ ${1:-} == wide ]]; then
  [[ $out/wide -nt wide.c ]] || cc "${flags[@]}" -o "$out/wide" wide.c
  exit
fi
# Clang gives even a function that calls no other a frame, so each chain is whole.
flags+=(-mno-omit-leaf-frame-pointer)
clang "${flags[@]}" -static -o "$out/split-c" split.c
clang "${flags[@]}" -x c++ -fno-exceptions -nostdinc++ -o "$out/split-cpp" split.c
clang -O1 -fomit-frame-pointer -o "$out/split-frameless" split.c
clang "${flags[@]}" -static -o "$out/jit" jit.c
rustc --edition 2024 -O -C force-frame-pointers -C target-feature=+crt-static -o "$out/split-rust" split.rs

export GOCACHE=$CACHE/go-build GOFLAGS=-trimpath GOTOOLCHAIN=local
CGO_ENABLED=0 "${GO:-go}" build -ldflags='-s -w' -o "$out/split-go" split.go
CGO_ENABLED=1 CC=cc "${GO:-go}" build -buildmode=pie -ldflags='-s -w -linkmode=external -extldflags=-static-pie' -o "$out/split-go-pie" split.go
