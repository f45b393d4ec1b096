from ._scans.cutting import Scans as Scans
from ._scans.cutting import cut_scans as cut_scans
