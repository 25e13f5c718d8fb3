apiVersion: v2
name: ocishim
description: Keeps container execs off the isolated CPUs that real-time workloads spin on
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.30.0-0" # For the admission policies.
