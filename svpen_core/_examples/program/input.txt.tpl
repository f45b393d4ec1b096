initial {{initial}}
ambient {{ambient}}
lag {{lag}}
times
{{axis}}
