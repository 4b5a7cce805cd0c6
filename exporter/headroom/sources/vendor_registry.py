"""Every accelerator's vendor, by name."""

from collections.abc import Mapping
from importlib import import_module

from headroom.core.vendors import VENDOR_NAMES
from headroom.sources.vendor import Vendor

VENDORS: Mapping[str, Vendor] = {
    name: import_module(f"headroom.sources.{name}.vendor").VENDOR for name in VENDOR_NAMES
}
