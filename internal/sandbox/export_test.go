package sandbox

var Owner = owner
