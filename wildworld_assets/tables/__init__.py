"""Every table's schema. They are together because several subjects read each."""
