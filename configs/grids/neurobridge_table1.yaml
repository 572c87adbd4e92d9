# Grid for NeuroBridge: its Table 1, within subject. BraVL is only quoted.
grid:
  method:
    NICE: {config: nice.yaml}
    ATM: {config: atm.yaml}
    CognitionCapturer: {config: cognition_capturer.yaml}
    Neural-MCRL: {config: neural_mcrl.yaml}
    VE-SDN: {config: ve_sdn.yaml}
    UBP: {config: ubp.yaml}
    NeuroBridge: {config: neurobridge.yaml}
