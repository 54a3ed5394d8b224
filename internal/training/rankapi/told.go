package rankapi

// ToldToStop reports whether should_stop has been true for the rank at a place.
func (d *Desk) ToldToStop(place int) bool {
	d.stop.mu.Lock()
	defer d.stop.mu.Unlock()
	return d.stop.yesFrom > 0 && d.stop.calls[place] >= d.stop.yesFrom
}
