import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_model_and_training_loop_import_no_geospatial_library():
    code = "import sys, roadseg.training.loop, benchmarks.gpu; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2]).split()
    assert "torch" in modules
    assert not {"rasterio", "shapely", "pyproj", "pyogrio", "geopandas", "affine"} & set(modules)
