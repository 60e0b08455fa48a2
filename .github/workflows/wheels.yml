name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1"]
        python: ["3.10", "3.11", "3.12", "3.13"]
    runs-on: ubuntu-latest
    container: python:${{ matrix.python }}-bookworm
    timeout-minutes: 90
    env:
      TORCH: torch==${{ matrix.torch }}
    steps:
      - uses: actions/checkout@v5
      - run: pip install "$TORCH" --index-url https://download.pytorch.org/whl/cpu
      - run: scripts/wheel
      - name: Try it with the CPU build of PyTorch
        run: scripts/try-wheel dist/*.whl
      - name: Try it with PyPI's CUDA build
        run: |
          pip uninstall --yes foothill torch
          pip install --no-cache-dir "$TORCH"
          scripts/try-wheel dist/*.whl
      - uses: actions/upload-artifact@v5
        with:
          name: foothill-torch${{ matrix.torch }}-python${{ matrix.python }}
          path: dist/*.whl
