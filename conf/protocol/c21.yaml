name: c21
description: Output variants. Do five measures of the output agree?
threshold: 0.3
