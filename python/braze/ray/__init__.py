"""Serving and batch jobs on Ray, which is the extra braze[ray]. See docs/scaling.md.

Ray is imported only by the calls that need it."""

from ._cluster import Shipment, init, ship
from ._predictor import Predictor, predict
from ._service import serve

__all__ = ["Predictor", "Shipment", "init", "predict", "serve", "ship"]
