#!/usr/bin/env bash
# The tests and benchmarks on a GPU, after: pip install -e ".[cuda,test,bench]"
# usage: benchmarks/gpu.sh TEXTS.csv COLUMN OUT_FOLDER [tests|step|text|sweep|large]...
# MODEL may name a folder with all-MiniLM-L6-v2.
set -euo pipefail
texts="$(realpath "$1")" column="$2" out="$(realpath -m "$3")"
model="${MODEL:-sentence-transformers/all-MiniLM-L6-v2}"
shift 3
cd "$(dirname "$0")/.."
mkdir -p "$out"
export XLA_PYTHON_CLIENT_PREALLOCATE=false # PyTorch and other processes share the card.

python -c 'import jax; assert jax.default_backend() == "gpu", "JAX finds no GPU"'
for part in ${@:-tests step text sweep large}; do
  case "$part" in
    tests)
      JAX_DEFAULT_MATMUL_PRECISION=highest pytest --maxprocesses=16
      continue ;;
    step)
      flags=(--features=768 --batch_sizes=256,8192 --seconds=0.1 --jobs="$(nproc)" --text_model="$model") ;;
    text)
      flags=(--data="$texts" --column="$column" --counts=20000 --model="$model"
        --variants=privjax,st-bfloat16:256:128:512:1024,tokenizer) ;;
    sweep)
      flags=("--variants=fit_many,fit without audit") ;;
    *)
      flags=() ;;
  esac
  python -m "benchmarks.$part" "${flags[@]}" --out="$out/$part.json"
done
