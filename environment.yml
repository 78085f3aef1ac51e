# conda env create -f environment.yml && conda activate mer
# conda supplies the compiled libraries. pip then adds the rest of what pyproject.toml lists.
name: mer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - torchvision
  - py-opencv=4.*=headless*
  - numba
  - scikit-learn
  - pip
  - pip:
      - --editable .
