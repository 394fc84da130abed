package finding

// What comes from app registries, and the CRDs of that time.
const (
	// AppRegistryFailed means that an app registry could not be reached, or gave no answer of its protocol.
	AppRegistryFailed Code = "AppRegistryFailed"
	// AppRegistryDenied means that an app registry wants a token, or refused the one that it got.
	AppRegistryDenied Code = "AppRegistryDenied"
	// AppRegistryEmpty means that a namespace of an app registry lists no repository.
	AppRegistryEmpty Code = "AppRegistryEmpty"
	// RepositoryMissing means that a namespace of an app registry lacks a repository that was asked for.
	RepositoryMissing Code = "RepositoryMissing"
	// ReleaseInvalid means that a repository's release is absent or corrupt, or holds no package.
	ReleaseInvalid Code = "ReleaseInvalid"
	// TokenUnusable means that the Secret of an OperatorSource is absent, or holds no token.
	TokenUnusable Code = "TokenUnusable"
	// CRDConverted is a warning that a bundle's v1beta1 CRDs are written as v1.
	CRDConverted Code = "CRDConverted"
	// CRDNotConvertible means that a bundle's v1beta1 CRD has no equal in v1.
	CRDNotConvertible Code = "CRDNotConvertible"
)
