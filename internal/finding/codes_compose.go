package finding

// Causes found while generating a CSV or merging several.
const (
	// ComponentInvalid: an input cannot be read, or does not make a whole operator.
	ComponentInvalid Code = "ComponentInvalid"
	// ComponentConflict: two parts cannot be in one CSV.
	ComponentConflict Code = "ComponentConflict"
	// ComponentPartLeftOut warns of an object or field that the result lacks.
	ComponentPartLeftOut Code = "ComponentPartLeftOut"
	// ComponentPartDoubtful warns of a part that is kept, but may not work as it did.
	ComponentPartDoubtful Code = "ComponentPartDoubtful"
)
