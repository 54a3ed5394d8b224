package rankapi

// ToldToStop reports whether should_stop has been true for the rank at a place.
func (s *Server) ToldToStop(place int) bool {
	s.stop.mu.Lock()
	defer s.stop.mu.Unlock()
	return s.stop.yesFrom > 0 && s.stop.calls[place] >= s.stop.yesFrom
}
