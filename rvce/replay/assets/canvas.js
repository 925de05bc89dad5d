// Drawing on a canvas in the page's own colours and font, sharp at any pixel density.

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

function pixelOf(name) {
  const bytes = colour(name)
    .match(/\w\w/g)
    .map((hex) => parseInt(hex, 16));
  return new Uint32Array(Uint8Array.of(...bytes, 255).buffer)[0];
}

function prepareCanvas(canvas, width, height) {
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

function write(pen, text, x, y, ink, align = "left", room = Infinity) {
  while (text.length > 2 && pen.measureText(text).width > room) text = `${text.slice(0, -2)}…`;
  Object.assign(pen, { fillStyle: colour(ink), textAlign: align });
  pen.fillText(text, x, y);
}

function drawArrow(pen, x1, y1, x2, y2) {
  const angle = Math.atan2(y2 - y1, x2 - x1);
  pen.beginPath();
  pen.moveTo(x1, y1);
  pen.lineTo(x2, y2);
  pen.stroke();
  pen.beginPath();
  pen.moveTo(x2, y2);
  for (const turn of [-0.45, 0.45])
    pen.lineTo(x2 - 6 * Math.cos(angle + turn), y2 - 6 * Math.sin(angle + turn));
  pen.fill();
}
