package finding

// Causes for which a Service gets no certificate, or an object no CA bundle.
const (
	// CertificateSecretTaken means that the Secret which a Service names is someone else's.
	CertificateSecretTaken Code = "CertificateSecretTaken"
	// CertificateNotWritten means that a Secret or a CA bundle cannot be written as asked.
	CertificateNotWritten Code = "CertificateNotWritten"
	// ServiceCAUnreadable means that the CA's Secret is not in a format that this davit reads.
	ServiceCAUnreadable Code = "ServiceCAUnreadable"
)
