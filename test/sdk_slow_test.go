//go:build slow

package test

import "testing"

func TestSlowSDK(t *testing.T) { testSDK(t, "slow") }
