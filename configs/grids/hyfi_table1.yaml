# Grid for HyFI: its Table 1, within subject and with one left out. BraVL is only quoted.
grid:
  method:
    NICE: {config: nice.yaml}
    ATM-S: {config: atm.yaml}
    Cog-cap: {config: cognition_capturer.yaml}
    UBP: {config: ubp.yaml}
    HyFI: {config: hyfi.yaml}
    NICE across subjects: {config: nice.yaml, data.protocol: loso}
    NICE-G across subjects: {config: nice_ga.yaml, data.protocol: loso}
    ATM-S across subjects: {config: atm.yaml, data.protocol: loso}
    UBP across subjects: {config: ubp_loso.yaml}
    HyFI across subjects: {config: hyfi_loso.yaml}
