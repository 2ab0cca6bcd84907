package cni

import "slices"

// Fields lists those of a configuration, beside the settings that all networks take.
func Fields() []string { return slices.Clone(ownFields) }

// Capabilities lists those that have an effect.
func Capabilities() []string { return slices.Clone(honoured) }
