from foothill.optim.muon import _DistributedMuon
