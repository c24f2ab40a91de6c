#!/usr/bin/env bash
# The tests and every benchmark on a GPU, after: pip install -e ".[cuda,test,bench]"
# usage: benchmarks/gpu.sh TEXTS.csv COLUMN OUT_FOLDER
set -euo pipefail
texts="$(realpath "$1")" out="$(realpath -m "$3")"
cd "$(dirname "$0")/.."
mkdir -p "$out"
export XLA_PYTHON_CLIENT_PREALLOCATE=false # PyTorch and other processes share the card.

python -c 'import jax; assert jax.default_backend() == "gpu", "JAX finds no GPU"'
JAX_DEFAULT_MATMUL_PRECISION=highest pytest
python -m benchmarks.step --batch_sizes=256,8192 --out="$out/step.json"
python -m benchmarks.text --data="$texts" --column="$2" --out="$out/text.json" \
  --variants=privjax-float32,privjax,st-float32:256,st-bfloat16:256,st-bfloat16:1024
python -m benchmarks.sweep --out="$out/sweep.json"
python -m benchmarks.paths --out="$out/paths.json"
