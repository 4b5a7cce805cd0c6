"""Forecasts when one pool runs out, from seconds to weeks ahead. See docs/internals/forecasting.md."""

from headroom.analysis.forecast.forecaster import Forecaster
from headroom.analysis.forecast.outlook import Outlook

__all__ = ["Forecaster", "Outlook"]
