package mlflow

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strconv"
)

// Config says where a registry is and how to get in. Only URL is needed.
type Config struct {
	// URL is the server's, such as http://localhost:5000.
	URL string
	// Username and Password, when both are set, win over Token, as in MLflow's own client.
	Username, Password string
	Token              string
	// Workspace is for a server that has several.
	Workspace string
	// ServerCertPath is a PEM file of the authorities to trust, in place of the system's.
	ServerCertPath string
	// ClientCertPath is a PEM file that holds both a certificate and its key.
	ClientCertPath string
	// InsecureTLS accepts any server's certificate.
	InsecureTLS bool
}

// FromEnv reads the variables that MLflow's own client does. URL is MLFLOW_REGISTRY_URI, or else
// MLFLOW_TRACKING_URI, or else "".
func FromEnv() Config {
	insecure, _ := strconv.ParseBool(os.Getenv("MLFLOW_TRACKING_INSECURE_TLS")) // Anything else is false.
	return Config{
		URL:            cmp.Or(os.Getenv("MLFLOW_REGISTRY_URI"), os.Getenv("MLFLOW_TRACKING_URI")),
		Username:       os.Getenv("MLFLOW_TRACKING_USERNAME"),
		Password:       os.Getenv("MLFLOW_TRACKING_PASSWORD"),
		Token:          os.Getenv("MLFLOW_TRACKING_TOKEN"),
		Workspace:      os.Getenv("MLFLOW_WORKSPACE"),
		ServerCertPath: os.Getenv("MLFLOW_TRACKING_SERVER_CERT_PATH"),
		ClientCertPath: os.Getenv("MLFLOW_TRACKING_CLIENT_CERT_PATH"),
		InsecureTLS:    insecure,
	}
}

func (c Config) tls() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: c.InsecureTLS}
	if c.ServerCertPath != "" {
		pem, err := os.ReadFile(c.ServerCertPath)
		if err != nil {
			return nil, fmt.Errorf("MLflow's server certificate: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no certificate for MLflow: give a PEM file", c.ServerCertPath)
		}
	}
	if c.ClientCertPath != "" {
		pair, err := tls.LoadX509KeyPair(c.ClientCertPath, c.ClientCertPath)
		if err != nil {
			return nil, fmt.Errorf("MLflow's client certificate: %w: give a PEM file with the certificate and its key", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
