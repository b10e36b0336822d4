"""Every op in plain torch: the specification of its tuned twins, and the fallback on any device."""
