// The map's controls and vector layers. page.py supplies the arguments, and layers.py defines their arrays.
//
// The vectors are drawn into one image after each pan or zoom, so a frame costs the same for any number of roads.

const REDRAW_DELAY_MS = 120
const OVERLAY_MARGIN = 0.3 // of the view, drawn beyond each of its sides
const CLICK_TOLERANCE_PX = 10
const MAX_MARKER_SCALE_M_PER_PX = 8 // at smaller scales, markers and casings would hide the roads

export default function initializeMap({ plot, imagery, overlay, extent, roads, scores }) {
  const getElement = (id) => document.getElementById(id)
  const isShown = (layerName) => getElement(`show-${layerName}`).checked
  const getStyle = () => roads.styles[getElement("style").selectedIndex]
  const { x_range: xRange, y_range: yRange } = plot
  let metresPerPx = 1
  let selection = null
  let redrawTimer

  function setView(x, y) {
    const [halfWidth, halfHeight] = [innerWidth, innerHeight].map((length) => (length * metresPerPx) / 2)
    xRange.setv({ start: x - halfWidth, end: x + halfWidth })
    yRange.setv({ start: y - halfHeight, end: y + halfHeight })
  }

  function zoomToExtent() {
    metresPerPx = Math.max(extent[0] / innerWidth, extent[1] / innerHeight)
    setView(extent[0] / 2, -extent[1] / 2)
  }

  function traceFeature(path, { points, offsets }, index) {
    path.moveTo(points[2 * offsets[index]], points[2 * offsets[index] + 1])
    for (let point = offsets[index] + 1; point < offsets[index + 1]; point++) {
      path.lineTo(points[2 * point], points[2 * point + 1])
    }
    return path
  }

  // Return one Path2D for each class of `style`.
  function getClassPaths(layer, style) {
    if (!style.paths) {
      style.paths = style.colors.map(() => new Path2D())
      style.class_indices.forEach((classIndex, index) => traceFeature(style.paths[classIndex], layer, index))
    }
    return style.paths
  }

  function strokePath(context, path, color, widthPx) {
    Object.assign(context, { strokeStyle: color, lineWidth: widthPx * metresPerPx })
    context.stroke(path)
  }

  function drawScores(context) {
    const [style] = scores.styles
    getClassPaths(scores, style).forEach((path, classIndex) => {
      context.fillStyle = style.colors[classIndex] + "55"
      context.fill(path)
      strokePath(context, path, "#ffffff88", 1)
    })
  }

  function traceMarkers(points, radiusPx, cornerCount) {
    const path = new Path2D()
    for (let index = 0; index < points.length; index += 2) {
      for (let corner = 0; corner <= cornerCount; corner++) {
        const angle = (2 * Math.PI * corner) / cornerCount
        const x = points[index] + radiusPx * metresPerPx * Math.cos(angle)
        const y = points[index + 1] + radiusPx * metresPerPx * Math.sin(angle)
        path[corner ? "lineTo" : "moveTo"](x, y)
      }
    }
    return path
  }

  function drawRoads(context) {
    const style = getStyle()
    const paths = getClassPaths(roads, style)
    const isLargeScale = metresPerPx <= MAX_MARKER_SCALE_M_PER_PX
    if (isLargeScale) paths.forEach((path) => strokePath(context, path, "#16191fcc", 4.5))
    paths.forEach((path, classIndex) => strokePath(context, path, style.colors[classIndex], isLargeScale ? 2.5 : 1))
    if (isLargeScale && isShown("dead-ends")) {
      const markers = traceMarkers(roads.dead_ends, 3.5, 10)
      strokePath(context, markers, "#16191f", 2.5)
      context.fillStyle = "white"
      context.fill(markers)
    }
    if (isLargeScale && isShown("closed-gaps")) strokePath(context, traceMarkers(roads.closed_gaps, 7, 4), "white", 1.5)
  }

  function redrawOverlay() {
    metresPerPx = (xRange.end - xRange.start) / innerWidth
    const [w, h] = [xRange, yRange].map((range) => (range.end - range.start) * (1 + 2 * OVERLAY_MARGIN))
    const [x, y] = [(xRange.start + xRange.end - w) / 2, (yRange.start + yRange.end + h) / 2]
    const scale = Math.min(devicePixelRatio, 2) / metresPerPx
    const canvas = Object.assign(document.createElement("canvas"), { width: w * scale, height: h * scale })
    const context = canvas.getContext("2d")
    context.setTransform(canvas.width / w, 0, 0, -canvas.height / h, (-x * canvas.width) / w, (y * canvas.height) / h)
    context.lineJoin = "round"
    if (scores && isShown("scores")) drawScores(context)
    if (isShown("roads")) drawRoads(context)
    if (selection) strokePath(context, traceFeature(new Path2D(), ...selection), "white", 4)
    overlay.data = { url: [canvas.toDataURL()], x: [x], y: [y], w: [w], h: [h] }
    document.body.dataset.state = "drawn"
  }

  function scheduleRedraw() {
    document.body.dataset.state = "drawing"
    clearTimeout(redrawTimer)
    redrawTimer = setTimeout(redrawOverlay, REDRAW_DELAY_MS)
  }

  function showLegend(id, { labels, colors, class_indices: classIndices }) {
    const items = [...new Set(classIndices)].sort().map((classIndex) => {
      const item = document.createElement("li")
      item.appendChild(document.createElement("span")).style.background = colors[classIndex]
      item.append(labels[classIndex])
      return item
    })
    getElement(id).replaceChildren(...items)
  }

  // Return the index of the road nearest to (x, y) within the click tolerance, or -1.
  function findNearestRoad(x, y) {
    const { points, offsets } = roads
    let [nearestIndex, minDistance] = [-1, CLICK_TOLERANCE_PX * metresPerPx]
    for (let index = 0; index < offsets.length - 1; index++) {
      for (let point = 2 * offsets[index]; point < 2 * offsets[index + 1] - 2; point += 2) {
        const [toX, toY] = [x - points[point], y - points[point + 1]]
        const [dx, dy] = [points[point + 2] - points[point], points[point + 3] - points[point + 1]]
        const fraction = Math.min(1, Math.max(0, (toX * dx + toY * dy) / (dx * dx + dy * dy) || 0))
        const distance = Math.hypot(toX - fraction * dx, toY - fraction * dy)
        if (distance < minDistance) [nearestIndex, minDistance] = [index, distance]
      }
    }
    return nearestIndex
  }

  function findScoringCell(x, y) {
    const context = document.createElement("canvas").getContext("2d")
    const containsPoint = (_, index) => context.isPointInPath(traceFeature(new Path2D(), scores, index), x, y)
    return scores.styles[0].class_indices.findIndex(containsPoint)
  }

  function selectFeature(x, y) {
    const candidates = [
      [roads, isShown("roads") ? findNearestRoad(x, y) : -1],
      [scores, scores && isShown("scores") ? findScoringCell(x, y) : -1],
    ]
    selection = candidates.find(([, index]) => index >= 0)
    const table = getElement("attributes").firstElementChild
    table.replaceChildren()
    if (selection) {
      const [layer, index] = selection
      layer.columns ??= JSON.parse(layer.attributes)
      for (const [name, values] of layer.columns.filter(([, values]) => values[index] !== null)) {
        const row = table.insertRow()
        row.appendChild(document.createElement("th")).textContent = name
        row.insertCell().textContent = values[index]
      }
    }
    getElement("attributes").hidden = !table.rows.length
    scheduleRedraw()
  }

  function applyControls() {
    if (imagery) imagery.visible = isShown("imagery")
    showLegend("legend", getStyle())
    scheduleRedraw()
  }

  // `evaluate` cuts its lines where the match changes, so their ends are not dangles.
  const hasDeadEnds = roads.dead_ends.length > 0 && roads.styles[0].name !== "match"
  const availableLayers = { imagery, scores, "dead-ends": hasDeadEnds, "closed-gaps": roads.closed_gaps.length }
  for (const [name, isAvailable] of Object.entries(availableLayers)) {
    getElement(`show-${name}`).checked = Boolean(isAvailable)
    getElement(`show-${name}`).parentElement.hidden = !isAvailable
  }
  if (scores) showLegend("score-legend", scores.styles[0])
  getElement("style").append(...roads.styles.map(({ name }) => new Option(name)))
  getElement("controls").addEventListener("change", applyControls)
  getElement("zoom-to-extent").addEventListener("click", zoomToExtent)
  addEventListener("resize", () => setView((xRange.start + xRange.end) / 2, (yRange.start + yRange.end) / 2))
  for (const range of [xRange, yRange]) range.change.connect(scheduleRedraw)
  plot.on_event("tap", ({ x, y }) => selectFeature(x, y))
  zoomToExtent()
  applyControls()
}
