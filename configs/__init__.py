"""Hydra config groups. Every default lives in a dataclass; these files hold only departures from them."""
