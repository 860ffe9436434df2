"""medpredict: checked, explained predictions for breast cancer and diabetes."""

__version__ = "0.1.0"
