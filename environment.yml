# From the top of the checkout: conda env create -f environment.yml
name: odstkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -e .[dev]
