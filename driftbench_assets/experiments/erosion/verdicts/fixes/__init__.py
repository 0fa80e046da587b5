"""Which arm to ship: the cheapest that is shown to do as well as every dearer one."""
