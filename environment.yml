# micromamba create -f environment.yml    (or mamba, or conda env create), in this folder
name: gpulib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - cuda-version=13.0
  - cuda-bindings>=13,<14
  - cuda-cccl
  - cuda-crt-dev_linux-64
  - cuda-cudart-dev
  - cuda-cupti
  - cuda-nvrtc
  - cuda-pathfinder>=1.4.1
  - cupy-core>=14
  - cloudpickle>=3
  - ipykernel>=6.17
  - jinja2>=3.1
  - jupyterlab>=4.2
  - llvmlite>=0.44
  - matplotlib-base>=3.8
  - ml_dtypes>=0.5,!=0.7.0
  - nbconvert-core>=7.16
  - nbformat>=5.10
  - nbval
  - msgspec>=0.18
  - numpy>=2
  - packaging>=24
  - papermill>=2.6
  - platformdirs>=4
  - psutil>=5.9
  - pyelftools>=0.32
  - pytest
  - pyyaml>=6
  - rich>=13
  - typer>=0.15
  - pip
  - pip:
      - --editable .
