apiVersion: v2
name: textblind
description: Zero-shot image classification that is not fooled by writing in the picture
version: 0.1.0
kubeVersion: ">=1.25.0-0"
