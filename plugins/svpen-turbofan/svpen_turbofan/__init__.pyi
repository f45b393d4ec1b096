from ._diagnosis import Change as Change
from ._diagnosis import Diagnosis as Diagnosis
from ._diagnosis import Explanation as Explanation
from ._engine import Engine as Engine
from ._trend import Course as Course
from ._trend import Trend as Trend
