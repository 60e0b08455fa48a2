name: Install Foothill
description: >-
  Installs Foothill, an npu device for PyTorch on any CPU, beside the PyTorch that is already
  installed. It is built once, and later runs take the wheel from the cache.

inputs:
  python:
    description: The interpreter that has PyTorch, such as .venv/bin/python.
    default: python

outputs:
  wheel:
    description: The path of the wheel that was installed.
    value: ${{ steps.install.outputs.wheel }}
  cache-hit:
    description: "'true' if the wheel came from the cache, else 'false'."
    value: ${{ steps.cache.outputs.cache-hit == 'true' }}

runs:
  using: composite
  steps:
    - name: Name the wheel
      id: name
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" "$GITHUB_ACTION_PATH/scripts/action.py" name

    - name: Look for it in the cache
      id: cache
      uses: actions/cache/restore@v5
      with:
        key: ${{ steps.name.outputs.key }}
        path: ${{ steps.name.outputs.folder }}

    - name: Build it
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        FOLDER: ${{ steps.name.outputs.folder }}
      run: |
        . "$GITHUB_ACTION_PATH/scripts/common.sh"
        need_highway
        "$PYTHON" "$GITHUB_ACTION_PATH/scripts/action.py" build "$FOLDER"

    # actions/cache alone saves only when the whole job passes, and a new gate usually fails.
    - name: Keep it for later runs
      if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        key: ${{ steps.name.outputs.key }}
        path: ${{ steps.name.outputs.folder }}

    - name: Install it
      id: install
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        FOLDER: ${{ steps.name.outputs.folder }}
      run: |
        "$PYTHON" "$GITHUB_ACTION_PATH/scripts/action.py" install "$FOLDER"
